"""Reading ROS 1 and ROS 2 bags, through the optional `rosbags`. Import this package only when a bag is read."""
