"""The steps that shape the Job, a module for each part of a Run. `render.pipeline` puts them in order."""
