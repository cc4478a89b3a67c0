"""The playground: a Panel app, served by `panel serve app`."""
