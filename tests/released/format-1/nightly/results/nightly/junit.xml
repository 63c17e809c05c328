<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="lossbisect nightly" failures="1" errors="0" skipped="0" tests="1" time="8.7">
    <testcase classname="lossbisect.toy" name="toy" time="8.7">
      <failure type="new" message="First bad release: toy 1.3 (last good: 1.2)." />
      <system-out>toy 1.1 to 1.3
First bad release: toy 1.3 (last good: 1.2).</system-out>
    </testcase>
  </testsuite>
</testsuites>
