# Finds the headers of the CUDA back end, in NVIDIA's wheels or else in a toolkit. Nothing is linked: the libraries
# are loaded at run time. Sets cuda_includes, which is empty if the build is for the CPU alone.
set(cuda_includes "")
if(HALFWISE_CUDA)
  foreach(header cuda.h crt/host_defines.h nv/target nvrtc.h cublasLt.h cudnn.h cudnn_frontend.h)
    unset(folder)
    find_path(folder ${header} NO_CACHE
      HINTS ${python_path} ${CUDAToolkit_ROOT} ENV CUDA_HOME
      PATHS /usr/local/cuda
      PATH_SUFFIXES nvidia/cu13/include nvidia/cudnn/include include)
    if(NOT folder)
      message(STATUS "halfwise: ${header} is not installed, so this build is for the CPU alone")
      set(cuda_includes "")
      break()
    endif()
    list(APPEND cuda_includes ${folder})
  endforeach()
  list(REMOVE_DUPLICATES cuda_includes)
endif()

# Makes the text of each FOLDER/NAME.cuh, which is compiled at run time, the constant kernels::NAME in kernels/NAME.h.
function(halfwise_embed_kernels target folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file ${files})
    cmake_path(GET file STEM name)
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/kernels/${name}.h @ONLY CONTENT [[#pragma once
#include <string_view>
namespace halfwise::cuda::kernels {
constexpr std::string_view @name@ = R"cuda(@text@)cuda";
}
]])
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
