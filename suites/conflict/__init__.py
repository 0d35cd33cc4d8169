"""Does the model use both senses, and did that get worse?

Each Yes/No question is asked with "Answer yes or no." after it. A clip is a `conflict` if its sound does not belong to
its picture: by its `condition`, or else by a No to its AV Matching question. There a prior gives the wrong answer.

Every test runs on each slice: all questions, each condition, each task, and each task under each condition. It fails if
its metric moved the wrong way from the baseline by over a point, and by more than chance explains.
"""
