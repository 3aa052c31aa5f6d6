"""`demfi bench`. Each measurement runs in a new process, so start-up time and peak memory are its own."""
