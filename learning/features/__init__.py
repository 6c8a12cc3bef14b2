"""From a record to the inputs of the models: hashing, quantiles and encoding."""
