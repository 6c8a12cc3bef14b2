"""From a stream of probabilities to one alarm for each incident."""
