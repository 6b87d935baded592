lengthwise_library(lengthwise_media SOURCES image.cc LINKS lengthwise_rows)
