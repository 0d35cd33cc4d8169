"""Where in the model is the answer decided, and has that changed?"""
