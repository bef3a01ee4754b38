preset: smoke
