"""Does the model listen, does it look, and has it come to lean on either less?

Every question that is no caption is asked eleven times: on its clip; with the sound muted, withheld, swapped for
another's, a second late, or in noise; with the picture black, withheld, swapped or frozen; and with neither sense.
"""
