lengthwise_library(lengthwise_dispatch
  SOURCES admission.cc dispatcher.cc exchange.cc zipping.cc intake.cc limit_log.cc slice_run.cc
          memory_budget.cc memory_pool.cc metrics.cc metrics_page.cc
          model_manager.cc process_metrics.cc repository.cc served_model.cc stream_reactor.cc
          task_thread.cc thread_pool.cc tls_files.cc token.cc unary_reactor.cc
  LINKS lengthwise_load absl::node_hash_map OpenSSL::Crypto prometheus-cpp::core ZLIB::ZLIB)
lengthwise_seldom_run(metrics_page.cc model_manager.cc process_metrics.cc)
