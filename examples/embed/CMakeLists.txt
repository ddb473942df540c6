#   cmake -S examples/embed -B build-embed -DCMAKE_PREFIX_PATH=WHERE_HALFWISE_IS_INSTALLED
#   cmake --build build-embed && build-embed/embed model.engine
cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES CXX)

find_package(halfwise REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

add_executable(embed main.cpp)
target_link_libraries(embed PRIVATE halfwise::halfwise CUDA::cudart Threads::Threads)
