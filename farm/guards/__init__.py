"""Judging and undoing what a step did to files that it may not change. Start reading at `overseer`.

rule      which paths a step must leave alone
site      the guarded directory, and the way to run programs in it
outset    the ignore rules and the branch that a step began with, by which all its attempts are judged
picture   the guarded files and history at one time; a later look gives a difference, whose forbidden part is a breach
post      what is remembered of one directory between attempts, on disk
keeper    takes one attempt's pictures, and puts the directory back
seat      a step's place among the readers, who share one picture
rescue    where a person's own files are saved before anything is undone
encore    a little more time after an interruption, to undo a breach
"""
