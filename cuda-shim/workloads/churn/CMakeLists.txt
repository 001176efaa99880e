# Every way to hold device memory, for the random walk too.
add_library(holdings STATIC calls.c holdings.c)
target_link_libraries(holdings PUBLIC dl pthread)

add_executable(churn main.c)
target_link_libraries(churn PRIVATE holdings)
set_target_properties(churn PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
