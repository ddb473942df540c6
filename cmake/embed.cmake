# Makes the text of each FOLDER/NAME.* the constant halfwise::SCOPE::NAME, in a header such as kernels/NAME.h.
function(halfwise_embed target folder scope)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  cmake_path(GET folder FILENAME last)
  foreach(file ${files})
    cmake_path(GET file STEM name)
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${last}/${name}.h @ONLY CONTENT [[#pragma once
#include <string_view>
namespace halfwise::@scope@ {
constexpr std::string_view @name@ = R"embedded(@text@)embedded";
}
]])
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()
