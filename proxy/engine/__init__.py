"""The indexed policy set, its evaluation and the decision."""
