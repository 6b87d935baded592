lengthwise_test(cli_test SOURCES progress_test.cc LINKS lengthwise_progress)
