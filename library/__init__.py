"""What `import collstream` offers."""
