"""Are the captions as good as they were, and do they rest on the clip?"""
