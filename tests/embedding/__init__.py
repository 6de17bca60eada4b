"""fastlogreg inside other programs: threads, processes, caches and signals."""
