if(HALFWISE_FUZZ)
  # Kernels are checked too, but their coverage would only slow the search down.
  foreach(layer base tensor graph samples program ops runtime diagnose search driver cli)
    target_compile_options(halfwise_${layer} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  add_executable(halfwise_fuzz targets.cpp model_mutator.cpp)
  target_link_options(halfwise_fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(halfwise_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  add_library(halfwise_fuzz OBJECT targets.cpp model_mutator.cpp)  # so that it keeps compiling
endif()
target_link_libraries(halfwise_fuzz PRIVATE halfwise_cli)
