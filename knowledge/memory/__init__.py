"""What agents have found out, and what people have confirmed of it."""
