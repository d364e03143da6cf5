"""Text, HTML, CSV and figures: what the output of every analysis is made with."""
