lengthwise_library(lengthwise_net SOURCES acceptor.cc roster.cc LINKS lengthwise_dispatch)
lengthwise_seldom_run(acceptor.cc)
