"""Does the model use both senses, and did that get worse?"""
