"""Changes: a branch that is proposed for another, its reviews, the gate, and the merge queue."""
