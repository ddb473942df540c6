# The system's libraries. scripts/install lists the Debian and Ubuntu packages that hold them.
find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Protobuf REQUIRED)

# libzip's CMake package insists on programs that halfwise does not use, and stb has none.
function(halfwise_find_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(found::${name} UNKNOWN IMPORTED)
  set_target_properties(found::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()
halfwise_find_library(zip zip.h)
halfwise_find_library(exif libexif/exif-data.h)
halfwise_find_library(stb stb/stb_image.h)
halfwise_find_library(sndfile sndfile.h)
halfwise_find_library(tiff tiffio.h)
halfwise_find_library(webp webp/decode.h)
find_path(xxhash_INCLUDE_DIR xxhash.h REQUIRED)  # used as a header alone

# Python is needed only while building, for the packages that hold ONNX's schema and NVIDIA's headers.
if(HALFWISE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
