lengthwise_library(lengthwise_scheduling
  SOURCES backlog.cc batch_limit.cc bisection.cc device_schedule.cc fair_queue.cc line.cc planner.cc
          policy.cc standing_queue.cc trimming.cc
  LINKS lengthwise_grouping lengthwise_rows)
