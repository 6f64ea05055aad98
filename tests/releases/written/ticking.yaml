# Always due, whatever the date. While its run waits for a person it starts no other.
name: ticking
triggers:
  - {id: often, cron: "* * * * * *", timezone: Europe/Berlin}
steps:
  - {id: ask, approval: Go on?}
