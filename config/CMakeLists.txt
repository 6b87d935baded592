lengthwise_library(lengthwise_config
  SOURCES annotation_yaml.cc description_yaml.cc find_models.cc lengths_file.cc read_model.cc
          settings.cc settings_table.cc values.cc yaml_field.cc
  LINKS lengthwise_json lengthwise_model yaml-cpp::yaml-cpp)

lengthwise_library(lengthwise_load SOURCES load.cc LINKS lengthwise_config spdlog::spdlog)
lengthwise_seldom_run(load.cc)
