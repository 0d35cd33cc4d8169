"""Multiple-choice questions: Daily-Omni, WorldSense, Video-MME and their like, or your own.

Each is asked as its benchmark's makers ask it. An answer counts if it gives one option's letter or text.
"""
