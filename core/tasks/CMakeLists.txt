lengthwise_library(lengthwise_tasks
  SOURCES answer.cc classify.cc embed.cc entities.cc extract.cc parameters.cc pipeline.cc replay.cc
          scores.cc slices.cc spans.cc tag.cc
  LINKS lengthwise_media lengthwise_text)
lengthwise_seldom_run(parameters.cc replay.cc)
