"""The two handwriting recognisers of Beigi (1993), section 5. The core never imports this."""
