# Never built here. It gives clang-tidy and editors the consumer's compile command.
add_library(package_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
statedict_configure_target(package_consumer)
target_link_libraries(package_consumer PRIVATE statedict::statedict)
