"""How long a new process waits for its first answer, beside scikit-learn."""
