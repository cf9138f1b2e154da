"""Looking into a running trial: where it stands, what holds its memory, and which lines add to it.

The worker only gathers these facts, and the host draws the conclusions. It may use `integrations`
and all below that.
"""
