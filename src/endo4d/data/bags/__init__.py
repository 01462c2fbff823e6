"""ROS 1 and ROS 2 bags, through `rosbags`. Import it only when a bag is read."""
