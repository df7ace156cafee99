"""When two scans, or two patients, are the same. Every command that guards against a leak asks here."""
