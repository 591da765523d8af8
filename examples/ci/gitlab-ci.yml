gpu-tests:
  interruptible: true
  rules:
    - if: $CI_COMMIT_BRANCH
  script:
    - cmake -B build -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
    - cmake --build build --parallel
    - >-
      gpulane run build --ship build --arch sm_90 --junit report.xml
      --revision "$CI_COMMIT_SHA" --branch "$CI_COMMIT_BRANCH"
  artifacts:
    when: always
    reports:
      junit: report.xml
