"""What a model keeps for each target: memories, and the statistics that choose between them."""
