"""Outer methods: each reduces one kind of loss, or a large problem, to what an engine takes."""
