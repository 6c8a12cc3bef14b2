"""The devices of one partition, and the loop that predicts and learns for them."""
