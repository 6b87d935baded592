"""The parts of `./run bench`: contenders, the method that measures them, and its report."""
