"""What keyreduce does with a whole SevenNet, NequIP or MACE model.

Each family has one file that knows its package's layers. None of them imports its package.
"""
