"""IUSDS (Anupama and Jena, 2018): under-sampling of a stream, chunk by chunk."""
