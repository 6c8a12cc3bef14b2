"""`collstream evaluate`: a file is replayed through the workers' stages, scored beside baselines, and reported."""
