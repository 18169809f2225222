"""`refresh`: what stands in place of each record now, and the numbers and tables made again from that."""
