"""What a command checks about its data before it runs any job.

Each check raises a UserError, or gives jobs the options for the checks that only they can make.
Commands that only read results do not check, so that what is stored can always be opened.
"""
