"""Choose a route, reduce the problem, solve it, check the answer and map it back."""
