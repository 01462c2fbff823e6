"""Small image operations that many stages share: sampling, hole filling, optical flow, glare and legends."""
