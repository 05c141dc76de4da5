<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE suppressions PUBLIC "-//Checkstyle//DTD SuppressionFilter Configuration 1.2//EN"
  "https://checkstyle.org/dtds/suppressions_1_2.dtd">
<suppressions>
  <!-- These packages are public only for the starter's other packages. -->
  <suppress checks="MissingJavadocMethod" files="[/\\](wire|listeners)[/\\]"/>
</suppressions>
