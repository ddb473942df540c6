# What is generated from the onnx Python package: the protobuf classes, and the table of the operators' type rules.
find_file(onnx_proto onnx/onnx-ml.proto PATHS ${python_path} NO_DEFAULT_PATH NO_CACHE)
if(NOT onnx_proto)
  message(FATAL_ERROR "The build needs the onnx package: run `${Python_EXECUTABLE} -m pip install onnx`, "
                      "or name a Python that has it with -DPython_EXECUTABLE=...")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
configure_file(${onnx_proto} ${generated}/onnx.proto COPYONLY)
add_custom_command(
  OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. onnx.proto
  DEPENDS ${generated}/onnx.proto
  WORKING_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/schemas.inc
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/generate_schemas.py ${generated}/schemas.inc
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/generate_schemas.py ${generated}/onnx.proto)

add_library(halfwise_onnx STATIC ${generated}/onnx.pb.cc ${generated}/schemas.inc)
target_include_directories(halfwise_onnx SYSTEM PUBLIC ${generated})
target_link_libraries(halfwise_onnx PUBLIC protobuf::libprotobuf-lite)
target_compile_options(halfwise_onnx PRIVATE $<$<CONFIG:Release>:-O2>)
