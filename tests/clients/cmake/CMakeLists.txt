cmake_minimum_required(VERSION 3.16)
project(demo C)

find_package(hiprtc 6.1 REQUIRED)
add_executable(demo ../../../examples/demo.c)
target_link_libraries(demo PRIVATE hiprtc::hiprtc)
