"""Words for people: cleaned text, units, locks and masked secrets. Every layer may use them."""
